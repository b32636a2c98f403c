from tenants.models.access import IdempotentRequest, Role, Token
from tenants.models.events import Event
from tenants.models.people import Accepted, Identity, MailCount, Member, Membership, Staff, UnprovenEmail
from tenants.models.tenants import Tenant

__all__ = [
    "Accepted",
    "Event",
    "IdempotentRequest",
    "Identity",
    "MailCount",
    "Member",
    "Membership",
    "Role",
    "Staff",
    "Tenant",
    "Token",
    "UnprovenEmail",
]
