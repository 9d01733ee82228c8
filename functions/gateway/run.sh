#!/bin/sh
# Lambda Web Adapter runs this in place of the Python runtime's bootstrap, which would have put the layers on the path.
export PYTHONPATH="/opt/python${PYTHONPATH:+:$PYTHONPATH}"
exec python -m uvicorn --factory handler:app --app-dir "$LAMBDA_TASK_ROOT" \
    --host 127.0.0.1 --port "$AWS_LWA_PORT" --no-access-log
