/* Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017). */
#include "base/numbers.h"
#include "data/readers/published.h"

static const char *const class_names[] = {"T-shirt/top", "Trouser",   "Pullover", "Dress",
                                          "Coat",        "Sandal",    "Shirt",    "Sneaker",
                                          "Bag",         "Ankle boot"};

const published_set fashion_mnist = {
    .name = "fashion-mnist",
    .package = "dataset-fashion-mnist",
    .url = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    .mirror_variable = "TRIGA_FASHION_MNIST_URL",
    .train.images = {"train-images-idx3-ubyte.gz", 47040016, 0xE5A664E2905B9295,
                     0xCA72265D7C26283B},
    .train.labels = {"train-labels-idx1-ubyte.gz", 60008, 0x48A2C630B815EF5A, 0x775518DB990EBF87},
    .test.images = {"t10k-images-idx3-ubyte.gz", 7840016, 0x00620A3FBEA59460, 0xA60BAF710224B311},
    .test.labels = {"t10k-labels-idx1-ubyte.gz", 10008, 0xCA8383985FA2CBC6, 0x20515CB4512A5B03},
    .classes = {.count = COUNT_OF(class_names), .names = class_names},
};
