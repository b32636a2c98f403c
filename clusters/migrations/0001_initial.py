import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import clusters.models
import clusters.validation
import tenants.encryption
import tenants.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Authority",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("certificate", models.TextField()),
                ("key", tenants.encryption.EncryptedField(editable=False)),
                ("expires_at", models.DateTimeField()),
                ("generation", models.PositiveIntegerField(unique=True)),
            ],
        ),
        migrations.CreateModel(
            name="Cluster",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=63,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\\Z",
                                "Use at most 63 lowercase letters, digits and hyphens, starting and ending with a letter or digit.",
                            )
                        ],
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[("observe", "Observe"), ("enforce", "Enforce")],
                        default="observe",
                        help_text="Observe writes nothing new to the cluster. Enforce installs the webhooks and policies.",
                        max_length=7,
                    ),
                ),
                (
                    "exempt_namespaces",
                    models.JSONField(
                        blank=True,
                        default=clusters.models.default_exempt_namespaces,
                        help_text="Pods here pass untouched, and only use up capacity.",
                        validators=[clusters.validation.validate_namespaces],
                    ),
                ),
                (
                    "schedulers",
                    models.JSONField(
                        default=clusters.models.default_schedulers,
                        help_text="The users that may bind pods in tenants' namespaces.",
                        validators=[clusters.validation.validate_usernames],
                    ),
                ),
                (
                    "kubevirt_controller",
                    models.CharField(
                        default="system:serviceaccount:kubevirt:kubevirt-controller",
                        help_text="The only user that may create launcher pods.",
                        max_length=253,
                        verbose_name="KubeVirt controller",
                    ),
                ),
                (
                    "admission_url",
                    models.CharField(
                        blank=True,
                        help_text="Where its API server reaches gpuplane, if not at GPUPLANE_ADMISSION_URL.",
                        max_length=253,
                        validators=[clusters.validation.validate_https_url],
                        verbose_name="admission URL",
                    ),
                ),
                ("server", models.CharField(blank=True, editable=False, max_length=400)),
                ("username", models.CharField(blank=True, editable=False, max_length=400)),
                ("identity", models.CharField(editable=False, max_length=64, null=True, unique=True)),
                ("credentials", tenants.encryption.EncryptedField(editable=False, null=True)),
                ("webhook_secret", tenants.encryption.EncryptedField(editable=False)),
                ("oldest_webhook_period", models.PositiveIntegerField(default=0, editable=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Feed",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=40)),
                ("served", models.BooleanField(default=False)),
                ("resource_version", models.BigIntegerField(default=0)),
                ("revision", models.BigIntegerField(default=0)),
                ("synced_at", models.DateTimeField(null=True)),
                ("fresh_until", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Mirrored",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uid", models.CharField(max_length=64)),
                ("facts", models.TextField()),
                ("revision", models.BigIntegerField()),
                ("gone_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Namespace",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=63,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\\Z",
                                "Use at most 63 lowercase letters, digits and hyphens, starting and ending with a letter or digit.",
                            )
                        ],
                    ),
                ),
                ("exists", models.BooleanField(default=False, editable=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="PassState",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="passes",
                        serialize=False,
                        to="clusters.cluster",
                    ),
                ),
                ("holder", models.CharField(blank=True, max_length=32)),
                ("held_until", models.DateTimeField(default=django.utils.timezone.now)),
                ("requested", models.BooleanField(default=False)),
                ("full_requested", models.BooleanField(default=False)),
                ("finished_at", models.DateTimeField(null=True)),
                ("succeeded_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
                ("failures_in_a_row", models.PositiveIntegerField(default=0)),
                ("seconds", models.FloatField(default=0)),
                ("count", models.PositiveBigIntegerField(default=0)),
                ("error_count", models.PositiveBigIntegerField(default=0)),
                ("total_seconds", models.FloatField(default=0)),
                ("installed", models.CharField(blank=True, max_length=64)),
            ],
        ),
    ]
