# Traefik's static configuration, for following two daemons over TLS. Install it as /etc/traefik/traefik.yaml.
entryPoints:
  web:
    address: ":80"
    asDefault: true
  # Traefik polls one address, so it polls itself here, and traefik-daemons.yaml passes that on to a daemon that is up.
  daemons:
    address: "127.0.0.1:7459"
providers:
  file:
    filename: /etc/traefik/traefik-daemons.yaml
  http:
    # Give each Traefik a name of its own, which it keeps when it restarts.
    endpoint: "http://127.0.0.1:7459/v1/traefik?router=edge-1"
    pollInterval: 1s
    headers:
      Authorization: "Bearer ROUTER_TOKEN"
