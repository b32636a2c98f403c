from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt

from tenants.api.errors import body


@csrf_exempt
def not_found(request: HttpRequest) -> JsonResponse:
    """An unknown route answers in the API's own shape. A redirect to add the slash would lose a POST's body."""
    hint = "See /api/docs/." if request.path.endswith("/") else "Every route ends with a slash."
    return JsonResponse(body("client_error", "not_found", f"Not found. {hint}"), status=404)
