import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import clusters.validation
import tenants.encryption
import tenants.fields
import workers.models.clouds
import workers.models.jobs
import workers.validation


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("clusters", "0002_initial"),
        ("gpus", "0001_initial"),
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="CloudCredential",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, editable=False),
                ),
                ("holder", models.CharField(blank=True, editable=False, max_length=32)),
                ("held_until", models.DateTimeField(editable=False, null=True)),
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
                ("provider", models.CharField(choices=workers.models.clouds.provider_choices, max_length=40)),
                ("secrets", tenants.encryption.EncryptedField(editable=False)),
                (
                    "endpoint",
                    models.CharField(
                        blank=True,
                        help_text="Where its API is, if not at the usual address.",
                        max_length=253,
                        validators=[workers.validation.validate_endpoint],
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("account", models.CharField(blank=True, editable=False, max_length=100)),
                ("regions", models.JSONField(default=list, editable=False)),
                ("tested_at", models.DateTimeField(editable=False, null=True)),
                (
                    "error",
                    models.TextField(blank=True, editable=False, help_text="Why the last test failed."),
                ),
                (
                    "spent",
                    models.DecimalField(
                        decimal_places=6,
                        default=0,
                        editable=False,
                        help_text="USD, on machines that are gone.",
                        max_digits=20,
                    ),
                ),
                ("budget_whole_at", models.DateTimeField(editable=False, null=True)),
                ("throttled_until", models.DateTimeField(editable=False, null=True)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tag", models.CharField(default=workers.models.jobs.new_tag, max_length=17)),
            ],
        ),
        migrations.CreateModel(
            name="Listing",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, editable=False),
                ),
                ("holder", models.CharField(blank=True, editable=False, max_length=32)),
                ("held_until", models.DateTimeField(editable=False, null=True)),
                ("region", models.CharField(blank=True, max_length=63)),
                ("instances", models.TextField(default="[]")),
                ("listed_at", models.DateTimeField(null=True)),
                ("swept_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True, help_text="Why the last sweep failed.")),
                (
                    "credential",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="listings",
                        to="workers.cloudcredential",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MachinePool",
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
                    "region",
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
                    "instance_type",
                    models.CharField(
                        max_length=63,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9][-A-Za-z0-9_.]*\\Z", "Use letters, digits, '.', '_' and '-'."
                            )
                        ],
                    ),
                ),
                (
                    "image",
                    models.CharField(
                        help_text="Of Ubuntu or Debian.",
                        max_length=200,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9][-A-Za-z0-9_.]*\\Z", "Use letters, digits, '.', '_' and '-'."
                            )
                        ],
                    ),
                ),
                ("spot", models.BooleanField(default=False)),
                (
                    "options",
                    models.JSONField(
                        blank=True, default=dict, help_text="The provider's own, such as subnet_id."
                    ),
                ),
                (
                    "volumes",
                    models.JSONField(
                        blank=True,
                        default=list,
                        help_text="Each has size_gib, mount_path and filesystem (ext4 or xfs), and ends with its machine.",
                        validators=[workers.validation.validate_volumes],
                    ),
                ),
                (
                    "labels",
                    models.JSONField(
                        blank=True, default=dict, validators=[workers.validation.validate_node_labels]
                    ),
                ),
                (
                    "taints",
                    models.JSONField(
                        blank=True, default=list, validators=[clusters.validation.validate_taints]
                    ),
                ),
                (
                    "install_driver",
                    models.BooleanField(default=True, help_text="Where the image has no GPU driver."),
                ),
                (
                    "join_method",
                    models.CharField(
                        blank=True,
                        choices=[("kubeadm", "kubeadm"), ("k3s", "k3s")],
                        help_text="Empty goes by the cluster's version.",
                        max_length=7,
                    ),
                ),
                (
                    "join_url",
                    models.CharField(
                        blank=True,
                        help_text="Where machines reach the API server, if not where gpuplane does.",
                        max_length=253,
                        validators=[clusters.validation.validate_https_url],
                        verbose_name="join URL",
                    ),
                ),
                (
                    "replicas",
                    models.PositiveIntegerField(validators=[django.core.validators.MaxValueValidator(1000)]),
                ),
                (
                    "batch_size",
                    models.PositiveIntegerField(
                        default=5,
                        help_text="The most on their way at once.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000),
                        ],
                    ),
                ),
                (
                    "min_replicas",
                    models.PositiveIntegerField(
                        default=0, validators=[django.core.validators.MaxValueValidator(1000)]
                    ),
                ),
                (
                    "max_replicas",
                    models.PositiveIntegerField(
                        blank=True, null=True, validators=[django.core.validators.MaxValueValidator(1000)]
                    ),
                ),
                (
                    "max_hourly_spend",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        help_text="In USD, for instances.",
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "idle_seconds",
                    models.PositiveIntegerField(
                        default=600,
                        help_text="How long a growing pool keeps a machine that has no device.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                    ),
                ),
                (
                    "launch_timeout_seconds",
                    models.PositiveIntegerField(
                        default=600,
                        help_text="For the instance to start, with address and volumes.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                    ),
                ),
                (
                    "join_timeout_seconds",
                    models.PositiveIntegerField(
                        default=900,
                        help_text="For the Node to be Ready.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                    ),
                ),
                (
                    "gpu_timeout_seconds",
                    models.PositiveIntegerField(
                        default=600,
                        help_text="For its GPUs to be allocatable.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("deleted_at", models.DateTimeField(editable=False, null=True)),
                ("reason", models.CharField(blank=True, editable=False, max_length=40)),
                ("message", models.TextField(blank=True, editable=False)),
                (
                    "failures",
                    models.PositiveIntegerField(default=0, editable=False, help_text="Machines in a row."),
                ),
                ("last_failure", models.TextField(blank=True, editable=False)),
                ("paused_until", models.DateTimeField(editable=False, null=True)),
                ("quote", models.JSONField(editable=False, null=True)),
                ("quote_due_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("quote_error", models.TextField(blank=True, editable=False)),
                ("sample_node", models.JSONField(editable=False, null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="machine_pools",
                        to="clusters.cluster",
                    ),
                ),
                (
                    "credential",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="machine_pools",
                        to="workers.cloudcredential",
                    ),
                ),
                (
                    "gpu_class",
                    models.ForeignKey(
                        blank=True,
                        help_text="What its machines serve. With max_replicas, the pool grows and shrinks with its orders.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="machine_pools",
                        to="gpus.gpuclass",
                        verbose_name="GPU class",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Machine",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, editable=False),
                ),
                ("holder", models.CharField(blank=True, editable=False, max_length=32)),
                ("held_until", models.DateTimeField(editable=False, null=True)),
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
                ("built_from", models.JSONField()),
                (
                    "price_per_hour",
                    models.DecimalField(
                        decimal_places=6,
                        help_text="In USD.",
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("Pending", "Pending"),
                            ("Provisioning", "Provisioning"),
                            ("Initializing", "Initializing"),
                            ("Ready", "Ready"),
                            ("Draining", "Draining"),
                            ("Deleting", "Deleting"),
                            ("Error", "Error"),
                        ],
                        default="Pending",
                        max_length=12,
                    ),
                ),
                (
                    "step",
                    models.CharField(
                        choices=[
                            ("SSHKey", "SSH key"),
                            ("Volumes", "Volumes"),
                            ("Instance", "Instance"),
                            ("Started", "Started"),
                            ("Address", "Address"),
                            ("VolumesAttached", "Volumes attached"),
                            ("NodeJoined", "Node joined"),
                            ("GPUsAllocatable", "GPUs allocatable"),
                            ("InService", "In service"),
                            ("Drain", "Drain"),
                            ("DeleteInstance", "Delete instance"),
                            ("DeleteVolumes", "Delete volumes"),
                            ("DeleteKey", "Delete SSH key"),
                            ("DeleteNode", "Delete Node"),
                        ],
                        default="SSHKey",
                        max_length=15,
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("deadline", models.DateTimeField(null=True)),
                ("errors_in_a_row", models.PositiveIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("launched_at", models.DateTimeField(null=True)),
                ("ready_at", models.DateTimeField(null=True)),
                ("idle_since", models.DateTimeField(null=True)),
                ("key_id", models.CharField(blank=True, max_length=100, verbose_name="key id")),
                ("volume_ids", models.JSONField(default=list)),
                ("external_id", models.CharField(blank=True, max_length=100)),
                ("provider_id", models.CharField(blank=True, max_length=200)),
                ("ip_address", models.CharField(blank=True, max_length=45, verbose_name="IP address")),
                ("node", models.CharField(blank=True, max_length=253)),
                ("public_key", models.TextField(blank=True)),
                ("private_key", tenants.encryption.EncryptedField(editable=False, null=True)),
                ("join_token", tenants.encryption.EncryptedField(editable=False, null=True)),
                ("join_token_expires_at", models.DateTimeField(null=True)),
                ("launch_request", tenants.encryption.EncryptedField(editable=False, null=True)),
                ("launches", models.PositiveIntegerField(default=0)),
                ("requested_at", models.DateTimeField(null=True)),
                ("unanswered", models.BooleanField(default=False)),
                ("deleted_ids", models.JSONField(default=list)),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="machines",
                        to="workers.machinepool",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Orphan",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("instance", "instance"), ("volume", "volume"), ("key", "key")], max_length=8
                    ),
                ),
                ("external_id", models.CharField(max_length=100)),
                ("name", models.CharField(help_text="Of the machine it was made for.", max_length=255)),
                ("region", models.CharField(blank=True, max_length=63)),
                ("instance", models.JSONField(null=True)),
                ("found_at", models.DateTimeField()),
                (
                    "protected",
                    models.BooleanField(
                        default=False, help_text="It may be at work, so a hoster must decide."
                    ),
                ),
                ("unprotected_since", models.DateTimeField(null=True)),
                ("condemned", models.BooleanField(default=False, help_text="It is being deleted.")),
                ("message", models.TextField(blank=True)),
                (
                    "credential",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="orphans",
                        to="workers.cloudcredential",
                    ),
                ),
                (
                    "listing",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="orphans",
                        to="workers.listing",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ProviderErrorCount",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=20)),
                ("count", models.PositiveBigIntegerField(default=0)),
                (
                    "credential",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="error_counts",
                        to="workers.cloudcredential",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="WorkerPool",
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
                    "image",
                    models.CharField(
                        max_length=500,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9][-A-Za-z0-9_.:/@]*\\Z", "This is not an image's name."
                            )
                        ],
                    ),
                ),
                (
                    "replicas",
                    models.PositiveIntegerField(validators=[django.core.validators.MaxValueValidator(10000)]),
                ),
                (
                    "command",
                    models.JSONField(
                        blank=True, default=list, validators=[workers.validation.validate_words]
                    ),
                ),
                (
                    "args",
                    models.JSONField(
                        blank=True,
                        default=list,
                        validators=[workers.validation.validate_words],
                        verbose_name="arguments",
                    ),
                ),
                (
                    "env",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        validators=[workers.validation.validate_environment],
                        verbose_name="environment",
                    ),
                ),
                (
                    "scratch_path",
                    models.CharField(
                        blank=True,
                        default="/scratch",
                        help_text="Where each worker gets an empty volume. Leave it empty for none.",
                        max_length=200,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+\\Z",
                                "Give an absolute path of letters, digits, '.', '_' and '-'.",
                            )
                        ],
                    ),
                ),
                (
                    "scratch_size",
                    models.CharField(
                        blank=True,
                        help_text="A limit, such as 100Gi.",
                        max_length=20,
                        validators=[clusters.validation.validate_quantity],
                    ),
                ),
                (
                    "gpus_per_worker",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="1 by default, with a class.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1024),
                        ],
                        verbose_name="GPUs per worker",
                    ),
                ),
                (
                    "template",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        help_text="Any of node_selector, tolerations, priority_class_name, node_affinity and resources.",
                        validators=[workers.validation.validate_template],
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("deleted_at", models.DateTimeField(editable=False, null=True)),
                ("current_replicas", models.PositiveIntegerField(default=0, editable=False)),
                ("ready_replicas", models.PositiveIntegerField(default=0, editable=False)),
                ("reason", models.CharField(blank=True, default="Pending", editable=False, max_length=100)),
                (
                    "message",
                    models.TextField(
                        blank=True, default="Its Deployment is about to be written.", editable=False
                    ),
                ),
                ("deployment_uid", models.CharField(blank=True, editable=False, max_length=64)),
                ("applied_generation", models.BigIntegerField(default=0, editable=False)),
                ("applied_digest", models.CharField(blank=True, editable=False, max_length=64)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="worker_pools",
                        to="clusters.cluster",
                    ),
                ),
                (
                    "gpu_class",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="worker_pools",
                        to="gpus.gpuclass",
                        verbose_name="GPU class",
                    ),
                ),
                (
                    "namespace",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="worker_pools",
                        to="clusters.namespace",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="worker_pools",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ClusterJob",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=tenants.fields.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, editable=False),
                ),
                ("holder", models.CharField(blank=True, editable=False, max_length=32)),
                ("held_until", models.DateTimeField(editable=False, null=True)),
                (
                    "kind",
                    models.CharField(
                        choices=[("worker-pools", "Worker Pools"), ("machine-pools", "Machine Pools")],
                        max_length=13,
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="clusters.cluster"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("cluster", "kind"), name="one_job_per_kind")],
            },
        ),
        migrations.AddConstraint(
            model_name="listing",
            constraint=models.UniqueConstraint(
                fields=("credential", "region"), name="one_listing_per_region"
            ),
        ),
        migrations.AddConstraint(
            model_name="orphan",
            constraint=models.UniqueConstraint(fields=("listing", "kind", "external_id"), name="one_orphan"),
        ),
        migrations.AddConstraint(
            model_name="providererrorcount",
            constraint=models.UniqueConstraint(fields=("credential", "kind"), name="one_count_per_error"),
        ),
        migrations.AddConstraint(
            model_name="workerpool",
            constraint=models.UniqueConstraint(fields=("namespace", "name"), name="one_worker_pool_per_name"),
        ),
    ]
