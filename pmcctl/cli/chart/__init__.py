"""What `top` and `plot` share: values to draw, and characters to draw them with."""
