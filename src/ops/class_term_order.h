/* What op_class_terms gives for a row of logits, on every back end. */
#ifndef TRIGA_OPS_CLASS_TERM_ORDER_H
#define TRIGA_OPS_CLASS_TERM_ORDER_H

enum {
    TERM_SHIFT,  /* their log-sum-exp */
    TERM_CHOSEN, /* the label's, or 0 if that is not among them */
    TERM_SUM,
    TERM_COUNT
};

#endif
