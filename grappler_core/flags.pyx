"""The bits of a node's flags, all that kernels know of its meaning. flags.pxd describes them."""
