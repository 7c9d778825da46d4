ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM $RUST_IMAGE AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release && strip target/release/trimtab

FROM $BASE_IMAGE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/trimtab /usr/local/bin/
RUN useradd --uid 7460 --home-dir /var/lib/trimtab --create-home trimtab
USER 7460
WORKDIR /var/lib/trimtab
# Beyond loopback the daemon wants TLS and tokens, or --insecure.
ENV TRIMTAB_LISTEN=0.0.0.0:7460
EXPOSE 7460
ENTRYPOINT ["trimtab"]
CMD ["serve"]
