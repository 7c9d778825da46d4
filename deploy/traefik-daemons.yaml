# Balances Traefik's own polls over the daemons. Install it as /etc/traefik/traefik-daemons.yaml.
http:
  routers:
    daemons:
      entryPoints: [daemons]
      rule: Path(`/v1/traefik`)
      middlewares: [next-daemon]
      service: daemons
  middlewares:
    next-daemon:
      retry: {attempts: 2}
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
