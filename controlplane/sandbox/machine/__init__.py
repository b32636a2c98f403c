"""A real machine for the sandbox: a QEMU guest that the cloud stand-in sells, and a cluster that it can join."""
