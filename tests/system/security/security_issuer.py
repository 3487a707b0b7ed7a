"""An issuer's keys, its tokens, and its entry in a router's config file."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

ISSUER = "https://login.example"
SHARED_SECRET = b"a symmetric key that an issuer published by mistake"
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    "HS256": SHARED_SECRET,
}
KEYS["PS256"] = KEYS["RS256"]


def jwk(algorithm, secret=None, kid=None):
    secret = secret or KEYS[algorithm]
    public = secret if isinstance(secret, bytes) else secret.public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True) | {"kid": kid or algorithm}


def token(algorithm="ES256", secret=None, kid=None, **changes):
    """A claim that is set to None is left out."""
    claims = {"iss": ISSUER, "aud": "skillway", "sub": "agent", "exp": int(time.time()) + 3600} | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, secret or KEYS.get(algorithm), algorithm, {"kid": kid or algorithm})


def issuer(source, name="corp", url=ISSUER, more=""):
    return f'[[issuers]]\nname = "{name}"\nissuer = "{url}"\naudience = "skillway"\n{source}\n{more}\n'


def keys_in_a_file(folder):
    """A `source` for `issuer`, which accepts the tokens that `token` makes by default."""
    file = folder / "keys.json"
    file.write_text(json.dumps({"keys": [jwk("ES256")]}))
    return f'jwks_file = "{file}"'
