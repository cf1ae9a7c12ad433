"""The methods for one convolution and its gradients on a CPU: im2col, Winograd and their variants."""
