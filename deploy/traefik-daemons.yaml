# Balances Traefik's own polls over the daemons. Install it as /etc/traefik/traefik-daemons.yaml.
# Add no retry middleware here. Over HTTP/2 it can turn a reply into an empty one, which Traefik takes to mean "no routes".
http:
  routers:
    daemons:
      entryPoints: [daemons]
      rule: Path(`/v1/traefik`)
      service: daemons
  services:
    daemons:
      loadBalancer:
        servers:
          - url: "https://10.0.0.1:7460"
          - url: "https://10.0.0.2:7460"
        passHostHeader: false
        serversTransport: daemons
        healthCheck: {path: /readyz, interval: 1s, timeout: 1s}
  serversTransports:
    daemons:
      rootCAs: [/etc/traefik/trimtab-ca.pem]
      forwardingTimeouts: {dialTimeout: 1s}
