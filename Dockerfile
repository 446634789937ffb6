FROM python:3.13-slim

COPY pyproject.toml README.md /tmp/source/
COPY skmeans_node /tmp/source/skmeans_node
RUN pip install --no-cache-dir /tmp/source && rm -r /tmp/source

# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --no-create-home skmeans \
    && install -d -o skmeans /srv/site /srv/cards /srv/data /srv/data/p1 /srv/data/p2 /srv/data/p3 /srv/kernels
COPY configs/demo /srv/demo

USER 10001
ENV SKMEANS_SITE=/srv/site NUMBA_CACHE_DIR=/srv/kernels
WORKDIR /srv/site

# The kernels, for this processor. A node on another kind compiles its own into the volume, once.
RUN python -c "from skmeans_node.node import warm_up; warm_up.for_every_job()"
VOLUME /srv/kernels

CMD ["skmeans", "node"]
