"""Credentials for a local cluster, which only this process and its workers ever hold."""

import datetime

import distributed


def throwaway_security() -> distributed.Security:
    """Like `Security.temporary`, but with an elliptic-curve key: its RSA key would slow every small run."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gdspipe")])
    lifetime = now - datetime.timedelta(days=1), now + datetime.timedelta(days=3650)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *lifetime)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    pair = {"cert": certificate, "key": key.private_bytes(*form).decode()}
    roles = {f"tls_{role}_{kind}": pem for role in ("client", "scheduler", "worker") for kind, pem in pair.items()}
    return distributed.Security(require_encryption=True, tls_ca_file=certificate, **roles)
