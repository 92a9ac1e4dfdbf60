"""One process of DBOS: a workflow of one step, which calls the tool. It runs in DBOS's own virtual environment.

This is the fastest durable set-up that we found. The async form, and a pool of 5 or 40 for the usual 20, gain nothing.
With no Conductor key and OTLP off, DBOS connects to nothing but PostgreSQL. This version has no admin server.
"""

import os
from contextlib import asynccontextmanager

import urllib3
from dbos import DBOS, SetWorkflowID
from fastapi import FastAPI
from fastapi.responses import JSONResponse

TOOL_URL = os.environ["TOOL_URL"]
HTTP = urllib3.PoolManager(maxsize=64, retries=False)

DBOS(
    config={
        "name": "peer",
        "system_database_url": os.environ["DATABASE_URL"],
        "executor_id": os.environ["EXECUTOR_ID"],
        # It saves a round trip for each transaction.
        "db_engine_kwargs": {"pool_pre_ping": False},
        "enable_otlp": False,
        "log_level": "WARNING",
    }
)


@asynccontextmanager
async def lifespan(app: FastAPI):
    DBOS.launch()
    yield


app = FastAPI(lifespan=lifespan)


@DBOS.step()
def call_tool(arguments: dict) -> dict:
    return HTTP.request("POST", TOOL_URL, json={"arguments": arguments}).json()


@DBOS.workflow()
def refund(arguments: dict) -> dict:
    return call_tool(arguments)


@app.post("/refunds")
def post_refund(arguments: dict) -> JSONResponse:
    with SetWorkflowID(arguments["refund_id"]):
        return JSONResponse(refund(arguments))
