# The full image has a compiler, which Faust needs on Arm, where it has no wheel.
FROM python:3.11.14-bookworm AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/trueup && /opt/trueup/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11.14-slim-bookworm
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin trueup
COPY --from=build /opt/trueup /opt/trueup
ENV PATH=/opt/trueup/bin:$PATH
# Inside a container, loopback cannot be reached from outside. Publish 9464 to your monitoring alone, and 9465 to your staff.
ENV TRUEUP_HOST=0.0.0.0
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001
EXPOSE 8080 9464 9465
ENTRYPOINT ["trueup"]
CMD ["run"]
