"""The mismatches of images and shapes, with their gradients."""
