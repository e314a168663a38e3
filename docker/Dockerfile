# Cross-builds the sdists and wheels. The result holds only those files: export it with `--output`.
# ci/container.py runs it, with a stamped copy of the repository as the context.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libpython3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY ci/build-tools.txt /source/ci/
RUN --mount=type=secret,id=certificates \
    if [ -s /run/secrets/certificates ]; then export PIP_CERT=/run/secrets/certificates; fi \
    && python3 -m venv /tools \
    && /tools/bin/pip install --no-cache-dir --no-compile --no-deps --requirement /source/ci/build-tools.txt
COPY ci/builder.py /source/ci/
COPY .gitignore /source/
COPY packages /source/packages
ARG TARGETS="env runtime@x86_64 runtime@aarch64 gradients tinflow audit"
RUN /tools/bin/python /source/ci/builder.py /source /out ${TARGETS}

FROM scratch
COPY --from=build /out /
