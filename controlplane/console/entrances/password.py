"""Logging in with a password, and resetting it by mail."""

import threading
from collections.abc import Iterator
from typing import Any

from axes.utils import reset as forget_failed_logins
from django.conf import settings
from django.contrib import auth, messages
from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.auth import views
from django.contrib.auth.forms import PasswordResetForm
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import reverse_lazy

from controlplane.console.entrances import dead_end
from tenants import mail, users

RESETS_PER_HOUR = 3
MAIL_THREAD = "password-reset-mail"


def log_in(request: HttpRequest, user: User) -> None:
    """For someone who has proved who they are in another way."""
    auth.login(request, user, "django.contrib.auth.backends.ModelBackend")


class LoginForm(AdminAuthenticationForm):
    error_messages = AdminAuthenticationForm.error_messages | {
        "invalid_login": "No account has that login and password."
    }

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["username"].label = "Email or username"

    def clean_username(self) -> str:
        """An invited person's login is their address in lower case. Other logins are taken as typed."""
        typed: str = self.cleaned_data["username"]
        return typed.lower() if "@" in typed and not User.objects.filter(username=typed).exists() else typed


class ResetForm(PasswordResetForm):
    def get_users(self, email: str) -> Iterator[Any]:
        for user in super().get_users(email):
            if mail.take_allowance(f"password reset of {user.pk}", RESETS_PER_HOUR):
                yield user

    def send_mail(self, *args: Any, **options: Any) -> None:
        _, _, context, _, to = args
        message = mail.compose("password_reset", to, context)
        # Waiting for the mail server would tell, by the time it takes, that the address has an account.
        threading.Thread(target=mail.send, args=[message], name=MAIL_THREAD).start()


class Reset(views.PasswordResetView):
    form_class = ResetForm
    template_name = "admin/reset.html"
    title = "Reset your password"
    success_url = reverse_lazy("admin:login")

    def dispatch(self, request: HttpRequest, *args: Any, **parts: Any) -> HttpResponseBase:
        if not mail.is_set_up():
            said = "This console sends no mail, so only your hoster can set a new password for you."
            return dead_end.show(request, self.title, said, 200)
        # Never the request's Host, which whoever asks for the mail chooses.
        self.extra_email_context = {"origin": settings.GPUPLANE_URL}
        return super().dispatch(request, *args, **parts)

    def form_valid(self, form: Any) -> HttpResponse:
        said = (
            "If that address has an account with a password, we are mailing it a link, "
            f"at most {RESETS_PER_HOUR} times an hour. If none arrives, ask {settings.GPUPLANE_SUPPORT}."
        )
        messages.info(self.request, said)
        return super().form_valid(form)


class ConfirmReset(views.PasswordResetConfirmView):
    template_name = "admin/reset_confirm.html"
    title = "Choose a new password"
    success_url = reverse_lazy("admin:login")

    def form_valid(self, form: Any) -> HttpResponse:
        # Django ends every session that began with the old password.
        response = super().form_valid(form)
        users.note_reset(form.user)
        forget_failed_logins(username=form.user.username)
        messages.success(self.request, f"Your password is changed. Log in as {form.user}.")
        return response
