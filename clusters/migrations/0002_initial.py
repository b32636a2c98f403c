import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("clusters", "0001_initial"),
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="default_tenant",
            field=models.ForeignKey(
                blank=True,
                help_text="Owns every namespace that no tenant does. Without one, GPU pods there are refused.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="default_for_clusters",
                to="tenants.tenant",
            ),
        ),
        migrations.AddField(
            model_name="feed",
            name="cluster",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="feeds", to="clusters.cluster"
            ),
        ),
        migrations.AddField(
            model_name="mirrored",
            name="feed",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="mirrored",
                to="clusters.feed",
            ),
        ),
        migrations.AddField(
            model_name="namespace",
            name="cluster",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="namespaces", to="clusters.cluster"
            ),
        ),
        migrations.AddField(
            model_name="namespace",
            name="tenant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="namespaces", to="tenants.tenant"
            ),
        ),
        migrations.AddConstraint(
            model_name="feed",
            constraint=models.UniqueConstraint(fields=("cluster", "kind"), name="one_feed_per_kind"),
        ),
        migrations.AddIndex(
            model_name="mirrored",
            index=models.Index(fields=["feed", "revision"], name="clusters_mi_feed_id_1d8a34_idx"),
        ),
        migrations.AddConstraint(
            model_name="mirrored",
            constraint=models.UniqueConstraint(fields=("feed", "uid"), name="one_row_per_object"),
        ),
        migrations.AddConstraint(
            model_name="namespace",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_tenant_per_namespace"),
        ),
    ]
