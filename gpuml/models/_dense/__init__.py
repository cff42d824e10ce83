"""What logistic regression and the networks share: examples, their loss, and the forward pass."""
