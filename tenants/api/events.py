from django_filters import IsoDateTimeFilter
from rest_framework import serializers

from tenants.api.serializers import Resource
from tenants.api.views import Readable
from tenants.models import Event


class EventSerializer(Resource):
    object = serializers.SerializerMethodField(help_text="Its kind and name, as `gpu-device/train-a`.")

    class Meta:
        model = Event
        fields = ["id", "time", "tenant", "object", "object_id", "reason", "message", "detail", "actor"]
        hoster_fields = ["detail"]

    def get_object(self, event: Event) -> str:
        return f"{event.kind}/{event.name}"


class Events(Readable):
    """Who or what changed which object, and why. Newest first."""

    queryset = Event.objects.select_related("tenant")
    serializer_class = EventSerializer
    tenants_may = "read"
    newest_first = True
    filters = {
        "tenant": "tenant__name",
        "kind": "kind",
        "name": "name",
        "object_id": "object_id",
        "reason": "reason",
        "since": IsoDateTimeFilter("time", "gte"),
    }
