"""`NearestAtlas` at its defaults on UCR series and USPS digits, and an SVM with learned augmentation."""

from harness import data_path, main, show, timed

import numpy as np
from sklearn.svm import SVC

import diffeo
from diffeo.sklearn import NearestAtlas

UCR_SETS = ("GunPoint", "Trace", "ECGFiveDays", "ItalyPowerDemand", "ArrowHead", "CBF")


def nearest_mean_error(train, labels, test, answers):
    classes = np.unique(labels)
    distances = [
        ((test - train[labels == k].mean(axis=0)) ** 2).reshape(len(test), -1).sum(axis=1) for k in classes
    ]
    return float(np.mean(classes[np.argmin(distances, axis=0)] != answers))


def classify(case, train, labels, test, answers):
    fitting, model = timed(lambda: NearestAtlas().fit(train, labels))
    predicting, accuracy = timed(lambda: model.score(test, answers))
    baseline = 1 - nearest_mean_error(train, labels, test, answers)
    show(case, accuracy=accuracy, nearest_mean=baseline, fit_seconds=fitting, predict_seconds=predicting)
    return accuracy, baseline


def ucr():
    sets = {name: np.load(data_path(f"ucr/{name}.npz")) for name in UCR_SETS}
    keys = ("x_train", "y_train", "x_test", "y_test")
    accuracies = [classify(name, *(data[key] for key in keys))[0] for name, data in sets.items()]
    show("UCR mean", accuracy=float(np.mean(accuracies)))


def few_digits(first=0):
    """Twenty training images of each digit, and the whole test set."""
    data = np.load(data_path("usps/usps.npz"))
    chosen = np.concatenate([np.flatnonzero(data["y_train"] == k)[first : first + 20] for k in range(10)])
    return data["x_train"][chosen], data["y_train"][chosen], data["x_test"], data["y_test"]


def usps():
    accuracy, baseline = classify("USPS", *few_digits())
    show("USPS", errors_over_nearest_mean=(1 - accuracy) / (1 - baseline))


def svm_error(train, labels, test, answers):
    return 1 - SVC(C=10).fit(train.reshape(len(train), -1), labels).score(
        test.reshape(len(test), -1), answers
    )


def augmentation():
    for first in (0, 20):
        train, labels, *held_out = few_digits(first)
        seconds, learned = timed(lambda train=train, labels=labels: diffeo.learn_augmentation(train, labels))
        extra = learned.sample(train, labels, 3000)
        enlarged = np.concatenate([train, extra.images]), np.concatenate([labels, extra.labels])
        errors = {"plain": svm_error(train, labels, *held_out), "augmented": svm_error(*enlarged, *held_out)}
        show(f"USPS SVM error, images {first} to {first + 19} of each digit", **errors, seconds=seconds)


if __name__ == "__main__":
    main(ucr, usps, augmentation)
