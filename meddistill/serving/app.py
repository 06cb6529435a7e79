"""The web app: one page and a JSON API. An upload lives in a temporary file until it is answered."""

import shutil
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from fastapi import FastAPI, HTTPException, Request, Response, UploadFile
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse

from meddistill.pages import inline, render
from meddistill.serving.heatmaps import heat_layer
from meddistill.serving.predictor import Prediction, Predictor
from meddistill.serving.shapley import shapley_picture, shapley_values
from meddistill.threads import cores

MAX_UPLOAD_BYTES = 256 * 2**20
SHAP_EVALS = 500
SHAP_CLASSES = 3
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'"
HERE = Path(__file__)


def create_app(current: Callable[[], Predictor]) -> FastAPI:
    """`current` gives the model for each request, so a new champion needs no restart."""
    # The interactive docs would load scripts from another host.
    app = FastAPI(title="meddistill", summary="For research only.", docs_url=None, redoc_url=None)
    decoding = threading.Semaphore(cores())  # Bounds memory when many large files arrive at once.

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        if request.method == "POST":
            if "content-length" not in request.headers or "transfer-encoding" in request.headers:
                return JSONResponse({"detail": "Send the upload with a Content-Length."}, 411)
            if int(request.headers["content-length"]) > MAX_UPLOAD_BYTES:
                return JSONResponse({"detail": f"The upload is past the limit of {MAX_UPLOAD_BYTES >> 20} MiB."}, 413)
        response = await answer(request)
        response.headers.update({"Content-Security-Policy": POLICY, "Cache-Control": "no-store"})
        return response

    # Or a web page could reach this server through a name of its own that resolves to loopback.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    def page() -> str:
        return render(HERE.with_suffix(".html"), card=current().card, limit=MAX_UPLOAD_BYTES)

    @app.get("/app.js", include_in_schema=False)
    def script() -> Response:
        return Response(HERE.with_suffix(".js").read_bytes(), media_type="text/javascript")

    @app.get("/api/model")
    def model() -> dict[str, Any]:
        """The model's card."""
        return current().card.model_dump(exclude={"novelty"})

    @app.post("/api/predict")
    def predict(
        file: UploadFile, explain: Literal["none", "gradcam", "shap"] = "none", slice: int | None = None
    ) -> dict[str, Any]:
        """A prediction for each slice of the file, or for `slice` alone."""
        predictor = current()
        with decoding:
            predictions = _classify(predictor, file)
            if slice is not None:
                if not 0 <= slice < len(predictions):
                    raise HTTPException(422, f"`slice` must be from 0 to {len(predictions) - 1}.")
                predictions = [predictions[slice]]
            if explain == "shap" and len(predictions) > 1:
                raise HTTPException(422, "SHAP explains one slice at a time: give `slice`.")
            return {"name": file.filename, "predictions": [_answer(predictor, one, explain) for one in predictions]}

    return app


def _classify(predictor: Predictor, upload: UploadFile) -> list[Prediction]:
    name = (upload.filename or "").lower()
    suffix = next((known for known in (".nii.gz", ".nii", ".dcm") if name.endswith(known)), "")
    with TemporaryDirectory() as scratch:
        with (path := Path(scratch, f"upload{suffix}")).open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        predictions = predictor.predict_file(path)
    if error := predictions[0].error:
        raise HTTPException(422, f"This file can't be read: {error}.")
    return predictions


def _answer(predictor: Predictor, prediction: Prediction, explain: str) -> dict[str, Any]:
    answer = {key: getattr(prediction, key) for key in ("slice", "label", "confidence", "probabilities", "unfamiliar")}
    pixels, heat = prediction.pixels, prediction.heat
    if explain == "none" or pixels is None or heat is None:
        return answer
    answer |= {"image": inline(pixels, len(pixels)), "gradcam": inline(heat_layer(heat, 112))}
    if explain == "shap":
        values = shapley_values(predictor, pixels, SHAP_EVALS)
        top = np.argsort([-share for share in prediction.probabilities.values()])[:SHAP_CLASSES]
        pictures = [inline(shapley_picture(pixels, values[index], np.abs(values).max())) for index in top]
        answer["shap"] = [
            {"label": predictor.card.classes[index], "image": picture}
            for index, picture in zip(top, pictures, strict=True)
        ]
    return answer
