FROM python:3.13-slim
RUN pip install --no-cache-dir awslambdaric boto3
WORKDIR /var/task
COPY handler.py .
ENTRYPOINT ["python", "-m", "awslambdaric"]
CMD ["handler.handler"]
