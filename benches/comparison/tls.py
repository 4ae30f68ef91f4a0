"""A certificate for the TLS cases, and the settings that use it."""

from dataclasses import dataclass
from pathlib import Path

from .system import output_of


@dataclass(frozen=True)
class Tls:
    """Spool and Kafka take the same files under the same keys."""

    keystore: Path
    client_properties: Path

    @classmethod
    def create(cls, directory: Path) -> "Tls":
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=127.0.0.1"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
        output_of([*command, "-keyout", "key.pem", "-out", "certificate.pem"], 60, cwd=directory)
        certificate, made = (
            directory / "certificate.pem",
            cls(directory / "keystore.pem", directory / "client.properties"),
        )
        made.keystore.write_text((directory / "key.pem").read_text() + certificate.read_text())
        trusted = certificate.read_text().replace("\n", "\\n")
        lines = ["security.protocol=SSL", "ssl.truststore.type=PEM", f"ssl.truststore.certificates={trusted}"]
        made.client_properties.write_text("\n".join(lines) + "\n")
        return made

    def settings(self, listeners: str, port: int) -> dict[str, str]:
        """Adds a listener for the load to `listeners`, which go on serving the set-up in plain text."""
        return {
            "listeners": f"{listeners},SSL://127.0.0.1:{port}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(self.keystore),
        }
