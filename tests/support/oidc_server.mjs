// oidc-provider on loopback. Each line of standard input is its whole configuration, and is answered with its URL.
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const { Provider } = await import(pathToFileURL(`${process.argv[2]}/lib/index.js`));
console.info = console.error; // standard output is for answers

let config, provider, handle;

function createProvider() {
  const claimsOf = (account) => config.accounts[account];
  return new Provider(url, {
    jwks: { keys: config.keys },
    clients: config.clients.map((client_id) => ({
      client_id,
      application_type: "native", // which lets a loopback redirect have any port
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback"],
    })),
    claims: { email: ["email", "email_verified"], profile: ["groups", "teams", "realm_access"] },
    conformIdTokenClaims: false, // otherwise these claims are only at the userinfo endpoint
    findAccount: (_, sub) => claimsOf(sub) && { accountId: sub, claims: () => ({ sub, ...claimsOf(sub) }) },
    extraTokenClaims: (_, token) => ({ groups: claimsOf(token.accountId).groups }),
    ttl: { IdToken: () => config.lasts_s, AccessToken: () => config.lasts_s },
    features: {
      devInteractions: { enabled: false },
      resourceIndicators: { getResourceServerInfo: () => ({ scope: "profile", accessTokenFormat: "jwt" }) },
    },
  });
}

// The sign-in page: posting an account's name signs in and consents, and posting none declines.
async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = await text(request);
  let result = { error: "access_denied", error_description: "the person declined" };
  if (accountId) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    if (params.resource) grant.addResourceScope(params.resource, "profile");
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  await provider.interactionFinished(request, response, result);
}

const server = createServer((request, response) => {
  if (config.down) request.socket.destroy();
  else if (request.url.startsWith("/interaction/")) interact(request, response);
  else handle(request, response);
});
await once(server.listen(0, "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${server.address().port}`;

for await (const line of createInterface({ input: process.stdin })) {
  const keysBefore = JSON.stringify(config?.keys);
  config = JSON.parse(line);
  if (JSON.stringify(config.keys) !== keysBefore) {
    provider = createProvider();
    handle = provider.callback();
  }
  console.log(url);
}
process.exit();
