"""The names and numbers that the people of a soak and its checker agree on."""

NOTICE_SECONDS = 3
CLEARING_SECONDS = 4
HOSTILE, BYSTANDER = "mal", "nell"
DRA_DRIVER = "gpu.nvidia.com"
# On a pod with DRA claims: how many cards it asks for.
CARDS = "soak/cards"
# A VM whose name starts with this keeps its GPUs all its life.
KEPT = "kept-"
# In every piece of odd text.
ODD_MARK = "☃"
# The owner of the endpoint that has no tenant.
HOSTER = "hoster"
