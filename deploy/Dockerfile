# From the repository's root:  docker build -f deploy/Dockerfile -t spanseal .

# On Alpine, Rust's own target is musl, which links statically.
FROM rust:1.95-alpine AS build
# aws-lc-sys needs a C and C++ compiler, and the kernel's headers for linux/random.h. It needs no CMake.
RUN apk add --no-cache build-base ca-certificates linux-headers
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin spanseal && mkdir /data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /source/target/release/spanseal /usr/local/bin/spanseal
COPY --from=build --chown=65532:65532 /data /data
ENV PATH=/usr/local/bin SPANSEAL_DATA=/data
USER 65532:65532
EXPOSE 4317 4318 4319
ENTRYPOINT ["spanseal"]
CMD ["serve"]
