/* Reading an operand that may be stored more precisely than the product uses it. */

/* Calls an INLINE function whose first parameter is a `reading`, with that as a constant. */
#define SPECIALIZED_READING(function, how, ...)                                                    \
    ((how).used == TRGA_F32      ? function(as_stored(TRGA_F32), __VA_ARGS__)                      \
     : (how).stored == TRGA_F16  ? function(as_stored(TRGA_F16), __VA_ARGS__)                      \
     : (how).stored == TRGA_BF16 ? function(as_stored(TRGA_BF16), __VA_ARGS__)                     \
     : (how).used == TRGA_F16    ? function((reading){TRGA_F32, TRGA_F16}, __VA_ARGS__)            \
                                 : function((reading){TRGA_F32, TRGA_BF16}, __VA_ARGS__))

INLINE vec vec_take_upto(reading how, const void *from, int64_t at, int64_t left) {
    vec x = vec_read_upto(how.stored, from, at, left);
    return how.used == how.stored ? x : vec_from_half(how.used, vec_to_half(how.used, x));
}
