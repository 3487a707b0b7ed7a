// Serves oidc-provider over https. Its one argument is the JSON that tests/harness/openid.py writes.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";

import Provider from "oidc-provider";

const settings = JSON.parse(process.argv[2]);
const issuer = new URL(settings.issuer);

// A new key at each start, so that a restart is a rotation.
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const signingKey = { ...privateKey.export({ format: "jwk" }), kid: randomUUID() };

const provider = new Provider(settings.issuer, {
  clients: [{ client_id: settings.client, redirect_uris: [settings.redirect_uri], token_endpoint_auth_method: "none" }],
  jwks: { keys: [signingKey] },
  cookies: { keys: [randomUUID()] },
  extraTokenClaims: (_context, token) => settings.accounts[token.accountId],
  features: {
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_context, resource) => ({ audience: resource, scope: "", accessTokenFormat: "jwt" }),
    },
  },
});

const identity = { cert: readFileSync(settings.cert), key: readFileSync(settings.key) };
createServer(identity, provider.callback()).listen(Number(issuer.port), issuer.hostname);
