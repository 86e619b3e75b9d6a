// Each film plays forth and back until its slider or its button is touched.
for (const film of document.querySelectorAll(".film")) {
  const frames = [...film.querySelectorAll(".frame")];
  const [button, slider, label] = ["button", "input", "output"].map((name) => film.querySelector(name));
  let [timer, direction] = [0, 1];

  const show = () => {
    frames.forEach((frame, k) => (frame.hidden = k !== slider.valueAsNumber));
    film.querySelector(".frame:not([hidden]) diffeo-solid")?.redraw();
    label.textContent = frames[slider.valueAsNumber].dataset.label;
  };
  const advance = () => {
    if (!frames[slider.valueAsNumber + direction]) direction = -direction;
    slider.valueAsNumber += direction;
    show();
  };
  const play = (playing) => {
    clearInterval(timer);
    timer = playing ? setInterval(advance, 1500 / frames.length) : 0;
    button.ariaPressed = playing;
  };

  slider.oninput = () => (play(false), show());
  button.onclick = () => play(!timer);
  play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
}
