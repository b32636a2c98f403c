"""What a provider call can end in. Callers act on the type, never on the text."""


class ProviderError(Exception):
    """Unless it is `Unavailable`, the request is known to have changed nothing."""


class Unavailable(ProviderError):
    """No usable answer came. A request that changes something may or may not have taken effect."""


class Throttled(ProviderError):
    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unauthorized(ProviderError):
    """The credential is wrong, expired or lacks a permission."""


class NoCapacity(ProviderError):
    """The provider has none of this size to sell now, or the account is at its limit."""


class Busy(ProviderError):
    """The resource is in the middle of something; the same request will work later."""


class NotFound(ProviderError):
    """The provider does not know the resource. For a new one that can mean "not yet"."""


class Rejected(ProviderError):
    """The request itself is wrong, and repeating it won't help."""


class NotInstalled(ProviderError):
    """The provider needs a package that is missing."""
