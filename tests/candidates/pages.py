"""The report in a real browser."""


def opened(browser, path, first_script=""):
    """Open a page offline, in a fresh profile. Also list whatever it logs, throws, asks or fetches."""
    page, incidents = browser.new_context(offline=True).new_page(), []
    page.add_init_script(first_script)
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, incidents.append)
    page.on(
        "request",
        lambda request: request.url.startswith(("data:", f"file://{path}")) or incidents.append(request),
    )
    page.goto(f"file://{path}")
    return page, incidents
