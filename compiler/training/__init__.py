"""Automatic differentiation and optimizers. A checked net goes in; gradient and update graphs come out."""
