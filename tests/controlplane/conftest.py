from tests.controlplane.reserving import fleet

__all__ = ["fleet"]
