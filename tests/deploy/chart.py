"""What the chart and the Compose file say to run."""

import subprocess
import tempfile
from pathlib import Path

import yaml

from controlplane.processes import programs

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm" / "gpuplane"
NAMESPACE = "gpuplane"
REQUIRED = ["--set=image.repository=registry.example/gpuplane", "--set=existingSecret=gpuplane"]


def helm(*arguments):
    command = [programs.find("helm"), f"--namespace={NAMESPACE}", *arguments]
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(command, env={"HOME": home}, capture_output=True, text=True, timeout=240)


def pod_specs(kind, *options):
    """Of the chart's Deployments or Jobs, by their names without the release's."""
    done = helm("template", "gpuplane", CHART, *REQUIRED, *options)
    assert done.returncode == 0, done.stderr
    return {
        each["metadata"]["name"].removeprefix("gpuplane-"): each["spec"]["template"]["spec"]
        for each in yaml.safe_load_all(done.stdout)
        if each and each["kind"] == kind
    }


def role_containers(*options):
    return {role: pod["containers"][0] for role, pod in pod_specs("Deployment", *options).items()}


def compose_services():
    return yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
