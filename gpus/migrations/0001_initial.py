import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import clusters.validation
import tenants.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("clusters", "0002_initial"),
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="GPUClass",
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
                ("vendor", models.CharField(max_length=100)),
                ("model", models.CharField(max_length=100)),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("passthrough", "passthrough"),
                            ("vgpu", "vgpu"),
                            ("container", "container"),
                        ],
                        help_text="Passthrough and vGPU serve VMs. Container serves pods.",
                        max_length=11,
                    ),
                ),
                (
                    "resource_name",
                    models.CharField(
                        help_text="As the device plugin advertises it, such as nvidia.com/gpu.",
                        max_length=253,
                        validators=[clusters.validation.validate_resource_name],
                    ),
                ),
                ("profile", models.CharField(blank=True, max_length=100)),
                (
                    "memory_mib",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[django.core.validators.MaxValueValidator(2147483647)],
                        verbose_name="memory (MiB)",
                    ),
                ),
                (
                    "node_selector",
                    models.JSONField(
                        blank=True, default=dict, validators=[clusters.validation.validate_labels]
                    ),
                ),
                (
                    "tolerations",
                    models.JSONField(
                        blank=True, default=list, validators=[clusters.validation.validate_tolerations]
                    ),
                ),
                (
                    "max_count",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="For one workload. A vGPU class defaults to 1.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1024),
                        ],
                    ),
                ),
                (
                    "cpu_per_gpu",
                    models.CharField(
                        blank=True,
                        help_text="What an idle hold sets aside, such as 8 or 500m.",
                        max_length=20,
                        validators=[clusters.validation.validate_quantity],
                        verbose_name="CPU per GPU",
                    ),
                ),
                (
                    "memory_per_gpu",
                    models.CharField(
                        blank=True,
                        help_text="What an idle hold sets aside, such as 64Gi.",
                        max_length=20,
                        validators=[clusters.validation.validate_quantity],
                        verbose_name="memory per GPU",
                    ),
                ),
                (
                    "price_per_gpu_hour",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        help_text="Empty is unpriced, not free.",
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="price per GPU-hour",
                    ),
                ),
                ("claimed_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("deleted_at", models.DateTimeField(editable=False, null=True)),
            ],
            options={
                "verbose_name": "GPU class",
                "verbose_name_plural": "GPU classes",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("kind", models.CharField(max_length=30)),
                ("namespace", models.CharField(max_length=63)),
                ("name", models.CharField(max_length=253)),
                ("uid", models.CharField(blank=True, max_length=64)),
                ("owner_uid", models.CharField(blank=True, max_length=64)),
                ("claim_owner", models.CharField(blank=True, max_length=330)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("pod_uid", models.CharField(blank=True, max_length=64)),
                ("pod_name", models.CharField(blank=True, max_length=253)),
                ("node", models.CharField(blank=True, max_length=253)),
                ("started_at", models.DateTimeField(null=True)),
                ("unbound_since", models.DateTimeField(null=True)),
                ("ended", models.BooleanField(default=False)),
                (
                    "cluster",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="clusters.cluster"),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.tenant"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Avoidance",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("owner_uid", models.CharField(max_length=64)),
                ("pod_uid", models.CharField(max_length=64)),
                ("node", models.CharField(max_length=253)),
                ("created_at", models.DateTimeField()),
                (
                    "cluster",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="clusters.cluster"),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="ClassStatus",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("allocatable", models.BigIntegerField(default=0)),
                ("in_use", models.BigIntegerField(default=0)),
                ("held_idle", models.BigIntegerField(default=0)),
                ("used_by_others", models.BigIntegerField(default=0)),
                ("free", models.BigIntegerField(default=0)),
                ("unavailable", models.BigIntegerField(default=0)),
                ("max_free_per_node", models.BigIntegerField(default=0)),
                ("largest_hold", models.BigIntegerField(default=0)),
                ("largest_node", models.BigIntegerField(default=0)),
                ("conditions", models.JSONField(default=list)),
                ("exclusions", models.JSONField(default=dict)),
                (
                    "cluster",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="clusters.cluster"),
                ),
                (
                    "gpu_class",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="statuses",
                        to="gpus.gpuclass",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Claim",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("owner", models.CharField(db_index=True, max_length=330)),
                ("count", models.PositiveIntegerField()),
                ("written_at", models.DateTimeField(null=True)),
                ("uid", models.CharField(blank=True, max_length=64)),
                ("generation", models.BigIntegerField(default=0)),
                (
                    "cluster",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="clusters.cluster"),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.tenant"
                    ),
                ),
                (
                    "gpu_class",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="gpus.gpuclass"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="GPUDevice",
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
                (
                    "count",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1024),
                        ]
                    ),
                ),
                (
                    "type",
                    models.CharField(
                        choices=[("held", "held"), ("on_demand", "on demand")],
                        default="held",
                        editable=False,
                        max_length=9,
                    ),
                ),
                (
                    "for_vm",
                    models.CharField(
                        blank=True, help_text="As namespace/name.", max_length=317, verbose_name="for VM"
                    ),
                ),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("released_at", models.DateTimeField(editable=False, null=True)),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("Pending", "Pending"),
                            ("Bound", "Bound"),
                            ("Attached", "Attached"),
                            ("Lost", "Lost"),
                        ],
                        default="Pending",
                        editable=False,
                        max_length=8,
                    ),
                ),
                ("reason", models.CharField(blank=True, editable=False, max_length=40)),
                ("message", models.TextField(blank=True, editable=False)),
                (
                    "exclusions",
                    models.JSONField(
                        default=dict, editable=False, help_text="How many nodes each rule ruled out."
                    ),
                ),
                ("node", models.CharField(blank=True, editable=False, max_length=253)),
                (
                    "placed_at",
                    models.DateTimeField(editable=False, help_text="When it first got a node.", null=True),
                ),
                ("anchors", models.JSONField(default=list, editable=False)),
                ("move_to", models.CharField(blank=True, editable=False, max_length=253)),
                ("awaits_machine", models.BooleanField(default=False, editable=False)),
                ("metered", models.CharField(editable=False, max_length=400, null=True)),
                ("metered_since", models.DateTimeField(editable=False, null=True)),
                (
                    "attachment",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="devices",
                        to="gpus.attachment",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="clusters.cluster"),
                ),
                (
                    "gpu_class",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="devices",
                        to="gpus.gpuclass",
                        verbose_name="GPU class",
                    ),
                ),
                (
                    "next_attachment",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="gpus.attachment",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="devices",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "verbose_name": "GPU device",
            },
        ),
        migrations.CreateModel(
            name="JournalEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("touched", models.JSONField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="clusters.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.CharField(max_length=253)),
                ("ready", models.BooleanField(default=False)),
                ("cordoned", models.BooleanField(default=False)),
                (
                    "gpus",
                    models.JSONField(
                        default=dict, help_text="A tally for each class that it serves.", verbose_name="GPUs"
                    ),
                ),
                (
                    "short_since",
                    models.DateTimeField(help_text="Since when it can't supply its devices.", null=True),
                ),
                ("draining_since", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="clusters.cluster"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PlacementTime",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("bucket", models.PositiveSmallIntegerField()),
                ("count", models.PositiveBigIntegerField()),
                ("seconds", models.FloatField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="clusters.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Price",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "price_per_gpu_hour",
                    models.DecimalField(
                        decimal_places=6,
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="price per GPU-hour",
                    ),
                ),
                (
                    "gpu_class",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="prices",
                        to="gpus.gpuclass",
                        verbose_name="GPU class",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="prices",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PriceChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "before",
                    models.DecimalField(
                        decimal_places=6,
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
                (
                    "gpu_class",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="gpus.gpuclass"
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "limit",
                    models.PositiveIntegerField(
                        validators=[django.core.validators.MaxValueValidator(2147483647)]
                    ),
                ),
                (
                    "gpu_class",
                    models.ForeignKey(
                        blank=True,
                        help_text="Empty caps all classes.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="gpus.gpuclass",
                        verbose_name="GPU class",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="quotas",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UsageRecord",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("tenant_id", models.UUIDField()),
                ("tenant_name", models.CharField(max_length=63)),
                ("cluster", models.CharField(max_length=63)),
                ("gpu_class", models.CharField(max_length=63, verbose_name="GPU class")),
                ("device_id", models.UUIDField(db_index=True)),
                ("device", models.CharField(max_length=63)),
                (
                    "workload",
                    models.CharField(blank=True, help_text="Empty while the device is idle.", max_length=400),
                ),
                ("count", models.PositiveIntegerField()),
                (
                    "price_per_gpu_hour",
                    models.DecimalField(
                        decimal_places=6,
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="price per GPU-hour",
                    ),
                ),
                ("currency", models.CharField(max_length=10)),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True, null=True)),
                (
                    "estimated",
                    models.BooleanField(default=False, help_text="It ends when the workload was last seen."),
                ),
                ("updated_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
            ],
            options={
                "indexes": [models.Index(fields=["tenant_id", "id"], name="gpus_usager_tenant__420a6e_idx")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)), fields=("device_id",), name="one_open_record"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("ended_at__gte", models.F("started_at"))),
                        name="usage_runs_forward",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Workload",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("kind", models.CharField(max_length=30)),
                ("namespace", models.CharField(max_length=63)),
                ("name", models.CharField(max_length=253)),
                ("uid", models.CharField(max_length=64)),
                ("devices", models.JSONField(default=list)),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("Stopped", "Stopped"),
                            ("Waiting", "Waiting"),
                            ("Starting", "Starting"),
                            ("Running", "Running"),
                            ("Stopping", "Stopping"),
                        ],
                        max_length=8,
                    ),
                ),
                ("reason", models.CharField(blank=True, max_length=40)),
                ("message", models.TextField(blank=True)),
                ("changed_at", models.DateTimeField()),
                ("announced", models.BooleanField(default=False)),
                (
                    "cluster",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="clusters.cluster"),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="workloads",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(fields=["namespace", "name"], name="gpus_attach_namespa_010772_idx"),
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(
                condition=models.Q(("uid", "")), fields=["namespace"], name="unseen_attachments"
            ),
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(
                condition=models.Q(("unbound_since", None), _negated=True),
                fields=["unbound_since"],
                name="unbound_attachments",
            ),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=models.UniqueConstraint(
                condition=models.Q(("uid", ""), _negated=True),
                fields=("cluster", "uid"),
                name="one_per_workload",
            ),
        ),
        migrations.AddIndex(
            model_name="gpudevice",
            index=models.Index(fields=["cluster", "node"], name="gpus_gpudev_cluster_b43d0c_idx"),
        ),
        migrations.AddIndex(
            model_name="gpudevice",
            index=models.Index(fields=["phase", "created_at"], name="gpus_gpudev_phase_1686e6_idx"),
        ),
        migrations.AddConstraint(
            model_name="gpudevice",
            constraint=models.UniqueConstraint(fields=("tenant", "name"), name="one_device_per_name"),
        ),
        migrations.AddConstraint(
            model_name="gpudevice",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("node", ""), ("phase", "Pending")),
                    models.Q(
                        models.Q(("phase", "Pending"), _negated=True), models.Q(("node", ""), _negated=True)
                    ),
                    _connector="OR",
                ),
                name="placed_devices_have_a_node",
            ),
        ),
        migrations.AddIndex(
            model_name="journalentry",
            index=models.Index(fields=["cluster", "id"], name="gpus_journa_cluster_bd06a2_idx"),
        ),
        migrations.AddConstraint(
            model_name="node",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_row_per_node"),
        ),
        migrations.AddConstraint(
            model_name="price",
            constraint=models.UniqueConstraint(fields=("tenant", "gpu_class"), name="one_price_per_class"),
        ),
        migrations.AddConstraint(
            model_name="quota",
            constraint=models.UniqueConstraint(fields=("tenant", "gpu_class"), name="one_quota_per_class"),
        ),
        migrations.AddConstraint(
            model_name="quota",
            constraint=models.UniqueConstraint(
                condition=models.Q(("gpu_class", None)), fields=("tenant",), name="one_total_quota"
            ),
        ),
    ]
