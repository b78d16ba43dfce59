# From the repository's root: docker build -f deploy/Dockerfile -t streamsample:0.1.0 .
FROM python:3.12-slim

COPY . /source
RUN pip install --no-cache-dir "/source[confluent,avro]" && rm -r /source

USER 10001
WORKDIR /etc/streamsample
ENTRYPOINT ["streamsample"]
CMD ["run"]
