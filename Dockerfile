FROM python:3.12-slim-bookworm AS build
RUN python -m venv /venv
COPY . /source
RUN /venv/bin/pip install --no-cache-dir /source

FROM python:3.12-slim-bookworm
# pygraphviz's wheel has Graphviz, but takes these libraries and its fonts from the system.
RUN apt-get update && apt-get install --yes --no-install-recommends \
        libexpat1 libglib2.0-0 libx11-6 libxext6 libxrender1 fontconfig-config fonts-dejavu-core \
    && rm -r /var/lib/apt/lists/*
COPY --from=build /venv /venv
# A new named volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home fedsem \
    && install --directory --owner fedsem --mode 0700 /node \
        /stack/tls /stack/database /stack/coordinator /stack/researcher \
        /stack/nodes/north /stack/nodes/clinic /stack/nodes/south \
        /stack/data/north /stack/data/clinic /stack/data/south
ENV PATH=/venv/bin:$PATH FEDSEM_NODE_DIR=/node OPENBLAS_NUM_THREADS=1 PYTHONUNBUFFERED=1
USER 10001
HEALTHCHECK --interval=10s --timeout=10s --start-period=10m CMD ["fedsem", "node", "health"]
ENTRYPOINT ["fedsem"]
CMD ["node", "run"]
