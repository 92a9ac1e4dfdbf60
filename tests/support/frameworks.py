"""Support apps as each SDK's and framework's own docs write them. None of them knows about fcaudit.

Each takes a base URL, a key, whether to stream, and its `refund` function, and gives the assistant's last words.
The imports are slow, so only the app that runs pays for them.
"""

import asyncio
import json

from tests.support.tools import REFUND

QUESTION = "My parcel came late. Please refund ticket TKT-A."
DECLARED = {"name": "refund", "description": REFUND["description"]}


def openai_chat(base_url, key, streamed, refund):
    from openai import OpenAI

    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": DECLARED | {"parameters": REFUND["parameters"]}}]
    with OpenAI(base_url=base_url, api_key=key) as client:
        while True:
            if streamed:
                with client.chat.completions.stream(model="m", messages=messages, tools=tools) as stream:
                    message = stream.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = refund(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def openai_responses(base_url, key, streamed, refund, chained=False):
    from openai import OpenAI

    tools = [{"type": "function", **DECLARED, "parameters": REFUND["parameters"], "strict": False}]
    request = {"model": "m", "tools": tools, "input": [{"role": "user", "content": QUESTION}]}
    with OpenAI(base_url=base_url, api_key=key) as client:
        while True:
            if streamed:
                with client.responses.stream(**request) as stream:
                    response = stream.get_final_response()
            else:
                response = client.responses.create(**request)
            outputs = [
                {
                    "type": "function_call_output",
                    "call_id": item.call_id,
                    "output": refund(**json.loads(item.arguments)),
                }
                for item in response.output
                if item.type == "function_call"
            ]
            if not outputs:
                return response.output_text
            if chained:
                request |= {"previous_response_id": response.id, "input": outputs}
            else:
                request["input"] += [*response.output, *outputs]


def openai_responses_chained(base_url, key, streamed, refund):
    return openai_responses(base_url, key, streamed, refund, chained=True)


def anthropic(base_url, key, streamed, refund):
    from anthropic import Anthropic, beta_tool

    messages = [{"role": "user", "content": QUESTION}]
    with Anthropic(base_url=base_url, api_key=key) as client:
        runner = client.beta.messages.tool_runner(
            model="m", max_tokens=1000, messages=messages, tools=[beta_tool(refund)], stream=streamed
        )
        return "".join(block.text for block in runner.until_done().content if block.type == "text")


def google_genai(base_url, key, streamed, refund):
    from google.genai import Client

    with Client(api_key=key, http_options={"base_url": base_url}) as client:
        chat = client.chats.create(model="m", config={"tools": [refund]})
        if streamed:
            return "".join(chunk.text or "" for chunk in chat.send_message_stream(QUESTION))
        return chat.send_message(QUESTION).text


def _pydantic_agent(model, streamed, refund):
    from pydantic_ai import Agent

    async def watch(context, events):
        async for _ in events:
            pass

    async def run():
        async with Agent(model, tools=[refund]) as agent:
            return (await agent.run(QUESTION, event_stream_handler=watch if streamed else None)).output

    return asyncio.run(run())


def pydantic_ai(base_url, key, streamed, refund):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=base_url, api_key=key))
    return _pydantic_agent(model, streamed, refund)


def pydantic_ai_responses(base_url, key, streamed, refund):
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel("m", provider=OpenAIProvider(base_url=base_url, api_key=key))
    return _pydantic_agent(model, streamed, refund)


def pydantic_ai_gemini(base_url, key, streamed, refund):
    """It makes up ids for calls that have none."""
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    return _pydantic_agent(GoogleModel("m", provider=GoogleProvider(base_url=base_url, api_key=key)), streamed, refund)


def langchain(base_url, key, streamed, refund, use_responses_api=False):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="m", base_url=base_url, api_key=key, streaming=streamed, use_responses_api=use_responses_api
    )
    state = create_agent(model, tools=[refund]).invoke({"messages": [{"role": "user", "content": QUESTION}]})
    return state["messages"][-1].text


def langchain_responses(base_url, key, streamed, refund):
    return langchain(base_url, key, streamed, refund, use_responses_api=True)


SDKS = [openai_chat, openai_responses, openai_responses_chained, anthropic, google_genai]
FRAMEWORKS = [pydantic_ai, pydantic_ai_responses, pydantic_ai_gemini, langchain, langchain_responses]
