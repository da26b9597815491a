# An image that Amazon SageMaker can run in place of its built-in k-NN: see docs/serving.md.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /tmp/nearkin/
COPY src /tmp/nearkin/src
RUN pip install --no-cache-dir '/tmp/nearkin[serve]' && rm -r /tmp/nearkin

# Lets an inference pipeline choose the port, through SAGEMAKER_BIND_TO_PORT.
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080

# The platform adds the argument `train` or `serve`. It also authenticates callers, so the server does not.
ENTRYPOINT ["nearkin", "sagemaker", "--in-container"]
