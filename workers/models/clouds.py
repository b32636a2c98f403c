from django.db import models
from django.db.models.functions import Concat

from core.encryption import EncryptedField
from core.fields import Identified, name_field
from core.jobs import Scheduled
from workers import validation
from workers.providers import PROVIDERS
from workers.providers.interface import Provider


def provider_choices() -> list[tuple[str, str]]:
    return [(name, provider.title) for name, provider in PROVIDERS.items()]


def lane_of_credential(path: str = "") -> tuple[Concat, str]:
    """Its cloud, and then itself. `path` leads from a job's row to the credential."""
    return Concat(f"{path}provider", f"{path}endpoint"), f"{path}id"


class CloudCredential(Scheduled):
    """Access to one cloud account. It is due when it should be tested again."""

    task = "gpuplane.test_credential"
    lane = lane_of_credential()

    name = name_field(unique=True)
    provider = models.CharField(max_length=40, choices=provider_choices)
    secrets = EncryptedField()
    endpoint = models.CharField(
        max_length=253,
        blank=True,
        validators=[validation.validate_endpoint],
        help_text="Where its API is, if not at the usual address.",
    )
    allowed_regions = models.JSONField(
        default=list,
        db_default=[],
        blank=True,
        validators=[validation.validate_regions],
        help_text="For EC2 under a region policy, in GovCloud or in China: the only regions that it may use.",
    )
    created_at = models.DateTimeField(auto_now_add=True)

    account = models.CharField(max_length=100, blank=True, editable=False)
    regions = models.JSONField(default=list, editable=False)
    tested_at = models.DateTimeField(null=True, editable=False)
    error = models.TextField(
        blank=True,
        editable=False,
        help_text="Why the last test failed.",
    )
    spent = models.DecimalField(
        max_digits=20,
        decimal_places=6,
        default=0,
        editable=False,
        help_text="USD, on machines that are gone.",
    )
    # When the request budget is whole again, and until when the provider has asked for quiet.
    budget_whole_at = models.DateTimeField(null=True, editable=False)
    throttled_until = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def provider_type(self) -> type[Provider]:
        return PROVIDERS[self.provider]

    def of_same_account(self) -> "models.QuerySet[CloudCredential]":
        """Itself included. Until its account is known, it is alone."""
        if not self.account:
            return CloudCredential.objects.filter(pk=self.pk)
        return CloudCredential.objects.filter(
            provider=self.provider, endpoint=self.endpoint, account=self.account
        )


class ProviderErrorCount(models.Model):
    credential = models.ForeignKey(CloudCredential, models.CASCADE, related_name="error_counts")
    # The name of a class in `workers.providers.errors`.
    kind = models.CharField(max_length=20)
    count = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["credential", "kind"], name="one_count_per_error")]

    def __str__(self) -> str:
        return f"{self.kind} from {self.credential}"


class Listing(Scheduled):
    """The last complete list of an account's instances, which its machines share. It is due for a sweep."""

    task = "gpuplane.sweep"
    lane = lane_of_credential("credential__")

    credential = models.ForeignKey(CloudCredential, models.CASCADE, related_name="listings")
    # Empty where one listing covers the whole account.
    region = models.CharField(max_length=63, blank=True)
    instances = models.TextField(default="[]")
    listed_at = models.DateTimeField(null=True)
    swept_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True, help_text="Why the last sweep failed.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["credential", "region"], name="one_listing_per_region")
        ]

    def __str__(self) -> str:
        return f"{self.credential} {self.region}".strip()

    def of_same_account(self) -> "models.QuerySet[Listing]":
        """The listings that show the same resources, itself included."""
        return Listing.objects.filter(credential__in=self.credential.of_same_account(), region=self.region)


class Orphan(Identified):
    """A cloud resource that carries this installation's tag and belongs to no machine."""

    credential = models.ForeignKey(CloudCredential, models.PROTECT, related_name="orphans")
    listing = models.ForeignKey(Listing, models.CASCADE, related_name="orphans")
    kind = models.CharField(max_length=8, choices=[(kind, kind) for kind in ("instance", "volume", "key")])
    external_id = models.CharField(max_length=100)
    name = models.CharField(max_length=255, help_text="Of the machine it was made for.")
    region = models.CharField(max_length=63, blank=True)
    # An instance as it was last listed.
    instance = models.JSONField(null=True)
    found_at = models.DateTimeField()
    protected = models.BooleanField(default=False, help_text="It may be at work, so a hoster must decide.")
    unprotected_since = models.DateTimeField(null=True)
    condemned = models.BooleanField(default=False, help_text="It is being deleted.")
    message = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["listing", "kind", "external_id"], name="one_orphan")]

    def __str__(self) -> str:
        return f"{self.name} ({self.kind} {self.external_id})"
