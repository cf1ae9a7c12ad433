"""Methods of convolution: im2col, Winograd and their variants. Tensors in HWNC go in and come out."""
