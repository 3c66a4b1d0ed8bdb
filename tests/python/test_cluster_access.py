"""Credentials and TLS, against nats-servers that demand them."""

import base64
import binascii
import json
import os
import socket
import subprocess

import pytest

from clustering import Cluster, Nats
from serving import QUICK


def openssl(*words, **options):
    command = ["openssl", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def refusal(lamna, url, *flags, status=1, env=None):
    return lamna("worker", "--device", "cpu", "--nats", url, *flags, status=status, env=env).stderr


@pytest.mark.parametrize(
    ("rule", "in_url", "variables"),
    [
        (
            "user: ada, password: s3cret",
            "ada:s3cret",
            {"NATS_USER": "ada", "NATS_PASSWORD": "s3cret"},
        ),
        ("token: s3cret", "s3cret", {"NATS_TOKEN": "s3cret"}),
    ],
)
def test_a_password_or_a_token(lamna, tmp_path, rule, in_url, variables):
    with Cluster(tmp_path, f"authorization {{ {rule} }}") as cluster:
        url = cluster.nats.url
        assert "NATS_PASSWORD" in refusal(lamna, url)
        said = refusal(lamna, url.replace("//", f"//{in_url}-wrong@"))
        assert "Authorization" in said and "s3cret" not in said
        cluster.hire(env=variables)
        cluster.serve(url=url.replace("//", f"//{in_url}@")).draw(QUICK)


class Nkey:
    """An Ed25519 key as NATS spells them. `kind` is the first letter of its public form."""

    def __init__(self, folder, kind):
        seed, prefix = os.urandom(32), (ord(kind) - ord("A")) << 3
        self.file = folder / f"{kind}.der"
        self.file.write_bytes(bytes.fromhex("302e020100300506032b657004220420") + seed)
        public = openssl("pkey", "-inform", "DER", "-in", self.file, "-pubout", "-outform", "DER")
        self.public = self.spell(bytes([prefix]) + public[-32:])
        self.seed = self.spell(bytes([18 << 3 | prefix >> 5, (prefix & 31) << 3]) + seed)

    @staticmethod
    def spell(data):
        checked = data + binascii.crc_hqx(data, 0).to_bytes(2, "little")
        return base64.b32encode(checked).decode().rstrip("=")

    def vouches_for(self, other, kind, **claims):
        def part(data):
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        body = {"iss": self.public, "sub": other.public, "iat": 1}
        body["nats"] = {"type": kind, "version": 2, **claims}
        parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
        signed = self.file.with_suffix(".txt")
        signed.write_text(".".join(part(json.dumps(p).encode()) for p in parts))
        key = ["-inkey", self.file, "-keyform", "DER"]
        return f"{signed.read_text()}.{part(openssl('pkeyutl', '-sign', '-rawin', *key, '-in', signed))}"


def test_a_creds_file(lamna, tmp_path):
    (tmp_path / "system").mkdir()
    operator, account, user = (Nkey(tmp_path, kind) for kind in "OAU")
    system = Nkey(tmp_path / "system", "A")
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = free | dict.fromkeys(("conn", "disk_storage", "streams", "consumer"), -1)
    config = f"""
        operator: {operator.vouches_for(operator, "operator")}
        system_account: {system.public}
        resolver: MEMORY
        resolver_preload {{
            {account.public}: {operator.vouches_for(account, "account", limits=limits)}
            {system.public}: {operator.vouches_for(system, "account")}
        }}"""
    creds = tmp_path / "user.creds"
    creds.write_text(
        f"-----BEGIN NATS USER JWT-----\n{account.vouches_for(user, 'user', **free)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
    )
    with Cluster(tmp_path, config) as cluster:
        assert "--nats-creds" in refusal(lamna, cluster.nats.url)
        cluster.hire("--nats-creds", creds)
        cluster.serve(NATS_CREDS=str(creds)).draw(QUICK)


def certificate(folder, name, signer=None, host="IP:127.0.0.1"):
    pem, key = folder / f"{name}.pem", folder / f"{name}.key"
    words = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={name}"]
    if signer:
        words += ["-CA", signer[0], "-CAkey", signer[1], "-addext", f"subjectAltName={host}"]
    openssl(*words, "-out", pem, "-keyout", key)
    return pem, key


def demanding(own, authority):
    return f'tls {{ cert_file: "{own[0]}", key_file: "{own[1]}", ca_file: "{authority[0]}", verify: true, timeout: 60 }}'


def test_tls_checks_both_sides(lamna, tmp_path):
    authority, stranger = certificate(tmp_path, "authority"), certificate(tmp_path, "stranger")
    own, client = (certificate(tmp_path, name, authority) for name in ("nats", "client"))
    identity = ["--nats-cert", client[0], "--nats-key", client[1]]
    flags = ["--nats-ca", authority[0], *identity]
    with Cluster(tmp_path, demanding(own, authority)) as cluster:
        url = cluster.nats.url.replace("nats:", "tls:")
        assert "--nats-ca" in refusal(lamna, url, "--nats-ca", stranger[0], *identity)
        assert "--nats-cert" in refusal(lamna, url, "--nats-ca", authority[0])
        cluster.hire(*flags, url=url)
        server = cluster.serve(*flags, url=url)
        server.draw(QUICK)
        cluster.nats.kill()
        cluster.nats.start()
        server.draw(QUICK)

    elsewhere = certificate(tmp_path, "elsewhere", authority, "DNS:elsewhere.invalid")
    for config in (demanding(elsewhere, authority), ""):  # another's certificate; no TLS at all
        with Cluster(tmp_path, config) as cluster:
            assert "--nats-ca" in refusal(lamna, cluster.nats.url, *flags)


def test_what_is_missing_is_named(lamna, tmp_path):
    assert "--nats" in lamna("worker", status=2).stderr
    assert "needs --nats" in lamna("serve", "--nats-ca", "a.pem", status=2).stderr
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"nats://127.0.0.1:{held.getsockname()[1]}"
        assert "connecting to NATS" in refusal(lamna, url)
        assert "absent.pem" in refusal(lamna, url, "--nats-ca", tmp_path / "absent.pem")

    plain = Nats(tmp_path / "nats", jetstream=False)
    try:
        command = ["serve", "--port", 0, "--device", "cpu", "-o", tmp_path, "--nats", plain.url]
        assert "-js" in lamna(*command, status=1).stderr
    finally:
        plain.kill()
