"""A `lamna serve` of the test's own, on a free port of this machine."""

import base64
import contextlib
import functools
import http.client
import io
import json
import os
import re
import subprocess
import time
from urllib.parse import urlsplit

from PIL import Image

from conftest import BUILD

QUICK = {"prompt": "a fox", "width": 64, "height": 64, "steps": 2}
ENDLESS = {"prompt": "a fox", "steps": 200, "batch_count": 100}


class Server:
    def __init__(self, output, *flags, **environment):
        self.output = output
        command = [BUILD / "lamna", "serve", "--port", 0, "--device", "cpu", "--model", "sample"]
        self.process = subprocess.Popen(
            list(map(str, [*command, "--output", output, *flags])),
            env=os.environ | {"HF_HUB_OFFLINE": "1"} | {k: str(v) for k, v in environment.items()},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.url = self.process.stdout.readline().strip()
        self.port = urlsplit(self.url).port
        assert self.port, "the server did not start"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120))

    def ask(self, path, body=None, status=200, method=None, **headers):
        """The answer's JSON, or its bytes. The path is sent as it is written."""
        data = json.dumps(body) if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with self.connect() as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
            response = connection.getresponse()
            content = response.read()
        assert status in (None, response.status), (response.status, content)
        self.headers = response.headers
        is_json = response.headers["Content-Type"] == "application/json"
        if is_json:
            self.check(
                method or ("GET" if body is None else "POST"), path, response.status, content
            )
        return json.loads(content) if is_json else content

    def check(self, method, path, status, content):
        """Sees every answer that is JSON."""

    def add_input(self, image):
        return self.ask("/api/inputs", png_of(image))["file"]

    def picture(self, job, index=0):
        return Image.open(io.BytesIO(self.ask("/" + job["pictures"][index]["url"])))

    def metric(self, name):
        return float(self.ask("/metrics").split(f"\nlamna_{name} ".encode())[1].split()[0])

    def submit(self, settings):
        return self.ask("/api/jobs", settings, 202)["id"]

    def events(self, job):
        lines = self.ask(f"/api/jobs/{job}/events").splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith(b"data: ")]

    def draw(self, settings):
        job = self.events(self.submit(settings))[-1]
        assert job["state"] == "done", job
        return job

    def state(self, job):
        return self.ask(f"/api/jobs/{job}")["state"]

    def cancel(self, job):
        self.ask(f"/api/jobs/{job}/cancel", {})

    def unfinished(self):
        return self.ask("/health", status=None)["jobs"]


class CheckedServer(Server):
    """Its answers must be what its OpenAPI document promises."""

    @functools.cached_property
    def document(self):
        return self.ask("/openapi.json")

    def check(self, method, path, status, content):
        import jsonschema

        if path == "/openapi.json":
            return
        for pattern, operations in self.document["paths"].items():
            fits = re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", pattern), urlsplit(path).path)
            if fits and method.lower() in operations:
                answers = operations[method.lower()]["responses"]
                answer = answers[str(status) if status < 400 else "default"]
                schema = answer["content"]["application/json"]["schema"]
                whole = schema | {"components": self.document["components"]}
                jsonschema.Draft202012Validator(whole).validate(json.loads(content))


def png_of(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def encoded(image):
    return base64.b64encode(png_of(image)).decode()


def decoded(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def eventually(check, seconds=120):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def write_editing_models(folder, sample):
    """A ControlNet for the sample, and an ESRGAN."""
    from safetensors.torch import save_file

    from diffusion import load_pipeline
    from editing import controlnet, esrgan_weights

    controlnet(load_pipeline(sample), 3).save_pretrained(folder / "controlnet/fox_canny")
    (folder / "ESRGAN").mkdir()
    save_file(esrgan_weights(), folder / "ESRGAN/RealESRGAN_x4plus.safetensors")


def write_chat_model(folder):
    """It never writes a control token when it is greedy, so it goes on until it is stopped."""
    import language

    model = language.seeded_model()
    model.lm_head.weight[600:] = 0
    return language.write_model(folder, model, "qwen2", "<|im_start|>")
