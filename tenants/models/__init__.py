from tenants.models.access import IdempotentRequest, Role, Token
from tenants.models.events import Event
from tenants.models.people import Accepted, Identity, MailCount, Member, Membership, Staff, UnprovenEmail
from tenants.models.tenants import Tenant, Termination
from tenants.models.webhooks import DeliveryPhase, Notice, Webhook, WebhookDelivery, WebhookPhase

__all__ = [
    "Accepted",
    "DeliveryPhase",
    "Event",
    "IdempotentRequest",
    "Identity",
    "MailCount",
    "Member",
    "Membership",
    "Notice",
    "Role",
    "Staff",
    "Tenant",
    "Termination",
    "Token",
    "UnprovenEmail",
    "Webhook",
    "WebhookDelivery",
    "WebhookPhase",
]
