"""People's email addresses. Neither case nor surrounding spaces matter."""

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db.models import Q, QuerySet

from core.errors import Invalid

# An address becomes a username, which can be no longer.
LONGEST = 150


def clean(email: str) -> str:
    email = email.strip().lower()
    try:
        validate_email(email)
    except ValidationError:
        raise Invalid("email", "Give one email address, such as name@example.com.") from None
    # Django allows control characters between quotes.
    if len(email) > LONGEST or not email.isprintable():
        raise Invalid("email", f"Give an address of at most {LONGEST} printable characters.")
    return email


def accounts_of(email: str) -> QuerySet[User]:
    return User.objects.filter(Q(email__iexact=email) | Q(username__iexact=email))
