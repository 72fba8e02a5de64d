/* Style sheets, which follow the reader's choice of light or dark. */
#ifndef TRIGA_REPORT_STYLE_H
#define TRIGA_REPORT_STYLE_H

/* The classes c0, c1 and so on each set `color` to one of these. */
enum { SERIES_COLOURS = 8 };

/* The first has the colours, and is all that an SVG file needs. */
extern const char plot_style[], page_style[];

#endif
