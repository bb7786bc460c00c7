from support.browser import browser, page, touch_page

__all__ = ["browser", "page", "touch_page"]
