FROM python:3.11-slim-bookworm AS build
RUN python -m venv /opt/fcaudit
WORKDIR /source
COPY requirements/base.txt requirements/
RUN /opt/fcaudit/bin/pip install --no-cache-dir -r requirements/base.txt
COPY pyproject.toml README.md ./
COPY fcaudit fcaudit
COPY templates templates
RUN /opt/fcaudit/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim-bookworm
# `fcaudit backup` and `restore` run PostgreSQL's own programs, which must be as new as the server: 15 in this Debian.
# A new volume takes its owner from the directory that it is mounted on.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home fcaudit \
    && install -d -o fcaudit -g fcaudit -m 700 /data /backups
COPY --from=build /opt/fcaudit /opt/fcaudit
ENV PATH=/opt/fcaudit/bin:$PATH PYTHONUNBUFFERED=1 FCAUDIT_DATA_DIR=/data
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
CMD ["fcaudit", "serve", "--bind", "0.0.0.0:8000"]
