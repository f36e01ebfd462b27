# docs/clusters.md describes the build arguments.

# Any image whose python3 is Python 3.11 with venv: constraints.txt is locked for that version.
ARG BASE=python:3.11-slim-bookworm


# Empty, unless `--build-context wheels=DIR` puts a folder in its place.
FROM scratch AS wheels


FROM ${BASE} AS requirements
COPY pyproject.toml /src/
RUN python3 -c 'import tomllib; print(*tomllib.load(open("/src/pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > /src/requirements.txt \
    && touch --date=@0 /src/requirements.txt


# The libraries are a layer of their own, so that a change to the app neither rebuilds nor uploads them.
FROM ${BASE} AS libraries
ENV PATH=/opt/venv/bin:${PATH} PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
COPY constraints.txt /src/
COPY --from=requirements /src/requirements.txt /src/
# cpu, a CUDA build such as cu130, or local for a wheel in the context above.
ARG TORCH=cpu
RUN --mount=type=bind,from=wheels,target=/wheels \
    python3 -m venv /opt/venv \
    && if [ "${TORCH}" = local ]; \
        then pip install --no-deps --no-index --find-links /wheels torch; \
        else pip install --no-deps --index-url "https://download.pytorch.org/whl/${TORCH}" torch; \
    fi \
    && pip install --find-links /wheels --requirement /src/requirements.txt


FROM ${BASE} AS package
COPY pyproject.toml README.md LICENSE NOTICE /src/
COPY LICENSES /src/LICENSES
COPY bids_brainode /src/bids_brainode
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip wheel --no-cache-dir --no-deps --wheel-dir /dist /src


FROM ${BASE}
# A read-only image cannot cache bytecode later. pip compiles what it installs, but the official Python
# images ship their standard library without any.
RUN python3 -m compileall -q -x '/tests?/' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=libraries /opt/venv /opt/venv

# Singularity mounts the user's HOME, whose packages must not shadow the image's.
ENV PATH=/opt/venv/bin:${PATH} PYTHONNOUSERSITE=1 BIDS_BRAINODE_ATLAS_CACHE=/opt/atlases

# The wheel holds the weights. It is copied, because buildah's cache overlooks a change in a mounted stage.
COPY --from=package /dist /dist
RUN pip install --no-cache-dir --no-index /dist/*.whl && pip check

# With no names this fetches Schaefer's atlases (MIT). Craddock's terms do not allow them in an image.
ARG SKIP_ATLASES=0
ARG ATLAS_MIRROR=""
RUN [ "${SKIP_ATLASES}" = 1 ] || bids-brainode-fetch ${ATLAS_MIRROR:+--mirror "${ATLAS_MIRROR}"}

COPY LICENSE NOTICE LICENSES/ containers/list_licences.py /usr/share/doc/bids-brainode/
RUN cd /usr/share/doc/bids-brainode && python list_licences.py > libraries.tsv && rm list_licences.py

# NOTICE says what each of these licences covers.
LABEL org.opencontainers.image.title="bids-brainode" \
      org.opencontainers.image.description="Connectomes and anomaly reports from fMRIPrep derivatives" \
      org.opencontainers.image.licenses="Apache-2.0 AND CC-BY-NC-SA-3.0 AND LicenseRef-HCP-Open-Access AND BSD-3-Clause AND MIT AND LicenseRef-Third-Party"

ENTRYPOINT ["bids-brainode"]
CMD ["--help"]
