"""Addresses and what they do. A POST changes something and redirects, so that reloading a page repeats nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from itemlens import limits
from itemlens.app import pages
from itemlens.app.forms import FIELDS, RESCORE_FIELDS, read_values
from itemlens.app.steps import Steps
from itemlens.app.store import Dataset, Run, Store
from itemlens.app.workers import Job, Workers

_SECONDS_BEFORE_PROGRESS = 1.5
"""Quicker work goes straight to its result."""
_FORM_LIMITS = {"max_files": len(FIELDS), "max_fields": 10 * limits.ITEMS, "max_part_size": 16 * limits.SETTINGS_BYTES}
_EXAMPLES = {"test": "simulated-test.csv", "scale": "simulated-scale.csv"}


def _redirect(url: str) -> Response:
    return RedirectResponse(url, HTTPStatus.SEE_OTHER)


def _text(form: FormData, name: str) -> str:
    value = form.get(name)
    return value if isinstance(value, str) else ""


def _upload(form: FormData, name: str) -> UploadFile | None:
    return next((own for own in form.getlist(name) if isinstance(own, UploadFile) and own.filename), None)


def _take_form(dataset: Dataset, form: FormData) -> None:
    """The fields, the files, and the button that was pressed."""
    dataset.values = read_values(form, FIELDS)
    for name, field in FIELDS.items():
        if field.kind == "file" and (upload := _upload(form, name)):
            dataset.attach(name, upload.filename or "", upload.file)
    action, _, subject = _text(form, "action").partition(" ")
    remedies = {own.label: own for own in dataset.problem.remedies} if dataset.problem else {}
    if action == "remedy" and subject in remedies:
        dataset.values = remedies[subject].applied(dataset.values)
        return
    dataset.wants_run = action == "run"
    if action == "detach":
        dataset.detach(subject)
    elif action == "design" and (offer := pages.design_offer(dataset)):
        dataset.values = offer.applied(dataset.values)


def _trouble(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status = error.status_code
        is_absent = status == HTTPStatus.NOT_FOUND
        message = "There is no such page. Files are deleted when the app stops." if is_absent else error.detail
    else:
        status = HTTPStatus.INSUFFICIENT_STORAGE
        message = f"The app's folder cannot be used: {getattr(error, 'strerror', error)}. Free some space."
    return HTMLResponse(
        pages.render("message.html", title="That did not work", message=message, is_running=True), status
    )


@dataclass(frozen=True)
class Site:
    store: Store
    workers: Workers
    stop: Callable[[], None]

    def application(self) -> Starlette:
        post = partial(Route, methods=["POST"])
        routes = [
            Route("/", self.home),
            post("/upload", self.upload),
            post("/example", self.example),
            post("/quit", self.quit),
            Route("/data/{id}", self.form),
            post("/data/{id}", self.submit),
            Route("/data/{id}/wait", self.wait),
            Route("/data/{id}/progress", self.progress),
            post("/data/{id}/cancel", self.cancel),
            post("/data/{id}/delete", self.delete),
            Route("/results/{id}", self.result),
            post("/results/{id}/rescore", self.rescore),
            post("/results/{id}/download", self.download),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: _trouble, OSError: _trouble})

    def _dataset(self, request: Request) -> Dataset:
        if request.path_params["id"] not in self.store.datasets:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return self.store.datasets[request.path_params["id"]]

    def _run(self, request: Request) -> Run:
        if request.path_params["id"] not in self.store.runs:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return self.store.runs[request.path_params["id"]]

    async def _begin(self, dataset: Dataset, title: str, step: Callable[..., str], *arguments: Any) -> Response:
        if dataset.job and dataset.is_busy and dataset.job.title == title:  # as after a double click
            return _redirect(f"{dataset.url}/wait")
        if dataset.is_busy:
            raise HTTPException(HTTPStatus.CONFLICT, f"{dataset.file} is being worked on. Wait for that, or cancel it.")
        steps = Steps(self.workers, dataset, Job(title))
        steps.start(partial(step, steps, *arguments))
        is_done = await run_in_threadpool(steps.job.finished.wait, _SECONDS_BEFORE_PROGRESS)
        return _redirect(steps.job.destination if is_done else f"{dataset.url}/wait")

    def home(self, request: Request) -> Response:
        return HTMLResponse(pages.render("home.html", title="itemlens", store=self.store))

    async def upload(self, request: Request) -> Response:
        async with request.form(**_FORM_LIMITS) as form:
            if (upload := _upload(form, "data")) is None:
                raise HTTPException(HTTPStatus.BAD_REQUEST, "No file came. Choose one to upload.")
            dataset = self.store.add(upload.filename or "")
            try:
                await run_in_threadpool(dataset.write, dataset.file, upload.file)
            except OSError:
                self.store.remove(dataset)  # half a file might be read as a whole one
                raise
        return await self._begin(dataset, "Reading", Steps.check)

    async def example(self, request: Request) -> Response:
        async with request.form() as form:
            name = _text(form, "name")
        if name not in _EXAMPLES:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return await self._begin(self.store.add(_EXAMPLES[name]), "Simulating", Steps.example, name)

    def form(self, request: Request) -> Response:
        dataset = self._dataset(request)
        return _redirect(f"{dataset.url}/wait") if dataset.is_busy else HTMLResponse(pages.form_page(dataset))

    async def submit(self, request: Request) -> Response:
        dataset = self._dataset(request)
        async with request.form(**_FORM_LIMITS) as form:
            if dataset.is_busy:  # as after a double click
                return _redirect(f"{dataset.url}/wait")
            await run_in_threadpool(_take_form, dataset, form)
        if dataset.wants_run:
            return await self._begin(dataset, "Analysing", Steps.analyze)
        return await self._begin(dataset, "Reading", Steps.check)

    def wait(self, request: Request) -> Response:
        dataset = self._dataset(request)
        if dataset.job is None or not dataset.is_busy:
            return _redirect(dataset.job.destination if dataset.job else dataset.url)
        return HTMLResponse(pages.render("wait.html", title=f"{dataset.job.title} {dataset.file}", dataset=dataset))

    def progress(self, request: Request) -> Response:
        """Answers at once when the work ends, and otherwise a few times a second."""
        job = self._dataset(request).job
        if job is None or job.finished.wait(0.25):
            return JSONResponse({"finished": True})
        return JSONResponse({"finished": False, **job.progress._asdict()})

    def _cancel(self, dataset: Dataset) -> None:
        if dataset.job and dataset.is_busy:
            self.workers.cancel(dataset.job)
            dataset.job.finished.wait()

    def cancel(self, request: Request) -> Response:
        dataset = self._dataset(request)
        self._cancel(dataset)
        return _redirect(f"{dataset.url}/wait")

    def delete(self, request: Request) -> Response:
        dataset = self._dataset(request)
        self._cancel(dataset)
        self.store.remove(dataset)
        return _redirect("/")

    def result(self, request: Request) -> Response:
        return HTMLResponse(pages.result_page(self._run(request)))

    async def rescore(self, request: Request) -> Response:
        run = self._run(request)
        async with request.form(**_FORM_LIMITS) as form:
            arguments = (run.analysis or run, _text(form, "decisions"), read_values(form, RESCORE_FIELDS))
        return await self._begin(run.dataset, "Rescoring", Steps.rescore, *arguments)

    async def download(self, request: Request) -> Response:
        run = self._run(request)
        async with request.form(**_FORM_LIMITS) as form:
            content = await run_in_threadpool(pages.archive, run, _text(form, "decisions"))
        headers = {"Content-Disposition": 'attachment; filename="itemlens-results.zip"'}
        return Response(content, media_type="application/zip", headers=headers)

    def quit(self, request: Request) -> Response:
        self.stop()
        message = "Your uploads and results are being deleted from its folder. You can close this tab."
        return HTMLResponse(
            pages.render("message.html", title="itemlens has stopped", message=message, is_running=False)
        )
